import pytest

from nlpmt.kernels import sparse_embedding_grads
from tests import support

PROSE = "tasks.prose { kind = masked_lm, train = mood/train.tsv, val = mood/val.tsv, text = text }"


@pytest.mark.parametrize(
    "settings",
    [
        "max_grad_norm = 0.1, batch_size = 2, accumulation_steps = 2",
        "strategy = dp, replicas = 2, head_warmup_steps = 2",
        "optimizer = bert_adam",
        "optimizer = sparse_adam, lr = 1e-4",
        f"{PROSE}, pretrain_tasks = [mood, prose]",
    ],
)
def test_sparse_gradients_make_the_dense_update(settings, lab, monkeypatch):
    run = "pretrain_tasks = [mood, size], max_epochs = 1, adam_epsilon = 1e-4"
    lab.run(run, settings, "run_name = dense")
    grads = sparse_embedding_grads.SparseEmbeddingGrads
    seen, gradients = [], grads._sparse_gradients
    monkeypatch.setattr(sparse_embedding_grads, "MIN_ROWS", 100)
    monkeypatch.setattr(grads, "_sparse_gradients", lambda own: (seen.append(x) or x for x in gradients(own)))
    lab.run(run, settings)
    found, expected = ({k: v for k, v in lab.tensors(name).items() if "key.bias" not in k} for name in ("run", "dense"))
    support.assert_same_tensors(found, expected, 1e-5)  # a key's bias has no effect, so its gradient is all rounding
    assert seen


def test_accumulation_holds_no_more_rows_than_the_table_and_one_pass(lab, monkeypatch):
    support.write_tsv(lab.data / "mood/train.tsv", ("text", "label"), list(support.sentences(120, 0)))
    run = "pretrain_tasks = mood, accumulation_steps = 30, max_steps = 1, optimizer = sgd"
    lab.run(run, "run_name = dense")
    grads = sparse_embedding_grads.SparseEmbeddingGrads
    rows, gradients = [], grads._sparse_gradients

    def watched(own):
        for table, gradient in gradients(own):
            rows.append(gradient._nnz() - table.num_embeddings)
            yield table, gradient

    monkeypatch.setattr(sparse_embedding_grads, "MIN_ROWS", 100)
    monkeypatch.setattr(grads, "_sparse_gradients", watched)
    lab.run(run)
    support.assert_same_tensors(lab.tensors(), lab.tensors("dense"), 1e-7)
    assert 0 < max(rows) <= 4 * 14
