import pytest
from flax_support import FLAVOURS


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return FLAVOURS[request.param]
