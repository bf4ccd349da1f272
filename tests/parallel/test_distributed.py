import pytest
from torch import nn

from nlpmt.parallel import Setup
from nlpmt.parallel.distributed import CollectiveError, DistributedStrategy


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 20000ms", CollectiveError, "raise ddp_timeout"),
        ("Application timeout caused pair closure", CollectiveError, "raise ddp_timeout"),
        (
            "[gloo/transport/tcp/pair.cc:547] Connection closed by peer",
            CollectiveError,
            "lost contact.*Connection closed",
        ),
        ("a timeout in a plugin", RuntimeError, "^a timeout in a plugin$"),
    ],
)
def test_a_failed_exchange_is_told_from_a_workers_own_fault(text, kind, message):
    class Failing(DistributedStrategy):
        def wrap(self, model):
            raise RuntimeError(text)

    with pytest.raises(kind, match=message):
        Failing(Setup("ddp", 2)).prepare(nn.Identity())
