import os
from unittest.mock import patch

import pytest
from requests.utils import get_environ_proxies

from rlvr.flows.services.environment import set_defaults

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize("spared", [{}, {"NO_PROXY": "a.example"}, {"no_proxy": " a.example, "}])
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_is_passed_by_on_loopback_and_otherwise_kept(variable, spared):
    with patch.dict(os.environ, {variable: PROXY} | spared, clear=True):
        set_defaults()
        assert not get_environ_proxies("http://127.0.0.1:5000")
        assert not get_environ_proxies("http://localhost:5000")
        assert PROXY in get_environ_proxies("http://b.example").values()
        assert bool(get_environ_proxies("http://a.example")) == (not spared)


@pytest.mark.parametrize("before", [{}, {"HTTP_PROXY": PROXY, "no_proxy": "*"}])
def test_where_no_proxy_is_in_use_nothing_is_listed(before):
    with patch.dict(os.environ, before, clear=True):
        set_defaults()
        assert os.environ.get("no_proxy") == before.get("no_proxy")
