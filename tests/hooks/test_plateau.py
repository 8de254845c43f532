from dataclasses import replace
from types import SimpleNamespace

from flowtrain.hooks.base import Progress
from flowtrain.hooks.plateau import PlateauHook
from flowtrain.training.summary import plateau_remedies
from tests.helpers import run_config


def warnings_for(caplog, epe_at, *overrides):
    hook = PlateauHook(100, range(400), 20, plateau_remedies(run_config(*overrides)))
    for step in range(20, 401, 20):
        hook.on_progress(Progress(step, 1, epe_at(step), 10, 1, 1))
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def test_a_stuck_run_is_warned_early_and_ever_more_rarely(caplog):
    messages = warnings_for(caplog, lambda step: 9.9, "model.normalize_features=false")
    assert [message.split()[1] for message in messages] == ["100", "200", "400"]
    assert "model.normalize_features=true" in messages[0]


def test_the_user_s_network_gets_remedies_that_apply_to_it():
    config = replace(run_config("loss=soft_epe"), model={"_target_": "mine.Net"})
    remedies = plateau_remedies(config)
    assert remedies[0].startswith("loss=epe") and "pwcnet" not in "".join(remedies)
    assert "loss=epe" not in "".join(plateau_remedies(replace(config, loss=run_config("loss=epe").loss)))


def test_a_bad_start_alone_is_not_a_plateau(caplog):
    assert warnings_for(caplog, lambda step: 80 if step < 50 else 6) == []


def test_learning_only_the_crop_is_warned_of_once(caplog):
    hook = PlateauHook(100, range(1000), 20, [])
    record = SimpleNamespace(
        step=900, train={"epe": 1, "zero_flow_epe": 5}, validation={"epe": 5, "zero_flow_epe": 4}
    )
    hook.after_epoch(record)
    hook.after_epoch(record)
    assert caplog.text.count("larger augment.crop") == 1
