"""jaxrnn against other libraries, in float32 on all cores, with the results checked equal."""
