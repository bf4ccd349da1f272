import pytest

PAIR = "pretrain_tasks = mrpc,cola"
AS_IS = "keep_heads = 1, do_target_task_training = 0"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("pretrain_tasks = mrpc, mrpc { lr = 1, max_epochs = 9, batch_size = 2 }", "mrpc.lr, mrpc.max_epochs have no"),
        ("lr = 1, pretrain_tasks = mrpc, mrpc.lr = 2e-5", "mrpc.lr has no effect"),
        ("copa.dropout = 0", "copa.dropout has no effect: copa is in no task list"),
        ("optimizer = adam, weight_decay = 0, warmup_ratio = 0", "warmup_ratio, weight_decay have no effect"),
        ("optimizer = sgd, lr_schedule = cosine, weight_decay = 0, warmup_ratio = 0", "weight_decay has no effect"),
        ("layer_lr_decay = 0.9, transfer_paradigm = frozen, pretrain_tasks = mrpc", "layer_lr_decay has no effect"),
        (f"{AS_IS}, log_interval = 1, checkpoint_minutes = 1", "checkpoint_minutes, log_interval have no effect: noth"),
        ("load_pretrain_checkpoint = a, load_target_train_checkpoint = b", "load_pretrain_checkpoint has no effect"),
        ("do_target_task_training = 0, load_target_train_checkpoint = a", "load_target_train_checkpoint has no effect"),
        ("min_lr = 1e-7, lr_patience = 3", "lr_patience, min_lr have no effect: adamw"),
        ("rte.lr_decay_factor = 0.1", "rte.lr_decay_factor has no effect: adamw"),
        ("val_interval = 5", "val_interval has no effect: there is no pretraining, and target training reads target_"),
        ("pretrain_tasks = rte, target_tasks = none, target_train_max_vals = 5", "target_train_max_vals has no effect"),
        ("lr = 1, rte.lr = 2", "lr has no effect: each task"),
        ("d_proj = 8, classifier = mlp", "d_proj has no effect"),
        ("d_proj = 8, transfer_paradigm = frozen, pretrain_tasks = mrpc", "d_proj has no effect"),
        ("classifier_hid_dim = 8", "classifier_hid_dim has no effect"),
        ("target_tasks = wsc, classifier_dropout = 0", "classifier_dropout has no effect"),
        ("tasks.a { kind = tagging, pool_type = max }, target_tasks = a", "a.pool_type has no effect"),
        ("target_tasks = glue, glue-diagnostic.classifier = mlp", "glue-diagnostic.classifier has no effect"),
        (
            "target_tasks = wsc, label_scale = 5",
            "label_scale has no effect: the head of winograd-coreference does not use",
        ),
        ("edgeprobe_symmetric = 1", "edgeprobe_symmetric has no effect"),
        ("rte.edgeprobe_cnn_context = 2", "rte.edgeprobe_cnn_context has no effect"),
        ("reload_vocab = 1", "reload_vocab has no effect"),
        ("tokenizer = gpt2", "tokenizer has no effect"),
        ("pretrain_tasks = mrpc, weighting_method = uniform", "weighting_method has no effect: there is only one"),
        ("tasks_per_step = all", "tasks_per_step has no effect: there is no pretraining"),
        ("pretrain_tasks = mrpc, tasks_per_step = 2", "tasks_per_step has no effect: there is only one"),
        (f"{PAIR}, tasks_per_step = 3", "tasks_per_step = 3 is all: pretraining has 2 tasks"),
        (f"{PAIR}, tasks_per_step = 2, weighting_method = uniform", "weighting_method has no effect: every update"),
        ("balancer_options.c = 1", "balancer_options has no effect: there is no balancer"),
        ("target_tasks = glue, glue-diagnostic.loss_weight = 2", "glue-diagnostic.loss_weight has no effect"),
        ("pretrain_data_fraction = 0.5", "pretrain_data_fraction has no effect"),
        ("do_full_eval = 0, write_preds = test", "write_preds has no effect"),
        ("run_name = new, run_dir = old", "run_name does not name the folder"),
        ("load_eval_checkpoint = run", "The final scores are those of load_eval_checkpoint"),
        (
            "optimizer = bert_adam, max_epochs = -1, rte { max_vals = 1000, val_interval = 1000 }",
            "Without max_epochs or max_steps, bert_adam plans for 1,000,000 steps and warms up for 100,000",
        ),
    ],
)
def test_a_key_without_effect_gets_one_note(rte, text, start):
    (note,) = rte(text).notes
    assert note.startswith(start)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "lr_patience = 1, d_proj = 512, reload_vocab = 0, tokenizer = auto",
        "rte { lr = 1, batch_size = 2, max_seq_len = 9 }, target_train_val_interval = 5",
        "target_tasks = rte,wsc, classifier_hid_dim = 8",
        "glue-diagnostic.use_classifier = mnli",
        f"{PAIR}, tasks_per_step = all, balancer = cagrad, balancer_options.c = 1, cola.loss_weight = 2",
        "pretrain_tasks = mrpc,cola,sst, tasks_per_step = 2, weighting_method = uniform, rte.loss_weight = 2",
        f"{AS_IS}, load_target_train_checkpoint = a",
        "load_pretrain_checkpoint = a, layer_lr_decay = 0.9, log_interval = 1, checkpoint_minutes = 1",
        "target_tasks = rte,mrpc, min_lr = 1e-7, mrpc.optimizer = sgd",
        "d_proj = 8, classifier = log_reg, transfer_paradigm = frozen, pretrain_tasks = mrpc",
        "pretrain_tasks = mrpc,cola, weighting_method = uniform, val_interval = 5, cola.pretrain_data_fraction = 0.5",
    ],
)
def test_no_note_for_a_key_that_works_or_has_its_default(rte, text):
    assert rte(text).notes == ()


def test_a_balancer_whose_phase_is_switched_off_is_no_error(rte):
    notes = rte(f"{PAIR}, do_pretrain = 0, tasks_per_step = all, balancer = dwa").notes
    assert "balancer has no effect: no update holds several losses." in notes
