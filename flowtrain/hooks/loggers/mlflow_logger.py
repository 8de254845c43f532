"""A run of MLflow. MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME say where it goes."""

import os
import time
from typing import Any

from flowtrain.hooks.loggers.service import ServiceLogger
from flowtrain.hooks.scalars import Hyperparameters, Scalars

_KEY_TAG = "flowtrain.run"


class MlflowLogger(ServiceLogger):
    """It uses a client of its own, and leaves MLflow's active run to the user's code."""

    name = "mlflow"

    def connect(self, key: str, title: str, hyperparameters: Hyperparameters) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = client = MlflowClient()
        experiment = _experiment_id(client)
        found = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
        run = found[0] if found else client.create_run(experiment, tags={_KEY_TAG: key}, run_name=title)
        self._id, first = run.info.run_id, run.data.params
        client.update_run(self._id, status="RUNNING")
        # MLflow refuses to change a parameter, and a resume may change keys such as train.steps.
        now = {name: str(value) for name, value in hyperparameters.items()}
        new = [Param(name, value) for name, value in now.items() if name not in first]
        changed = [
            RunTag(f"resumed.{name}", value) for name, value in now.items() if first.get(name, value) != value
        ]
        client.log_batch(self._id, params=new, tags=changed)

    def send(self, step: int, scalars: Scalars) -> None:
        from mlflow.entities import Metric

        milliseconds = int(time.time() * 1000)
        self._client.log_batch(
            self._id, [Metric(name, value, milliseconds, step) for name, value in scalars.items()]
        )

    def end(self, is_finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if is_finished else "KILLED")


def _experiment_id(client: Any) -> str:
    from mlflow import MlflowException

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return number
    name = name or "flowtrain"
    try:
        found = client.get_experiment_by_name(name)
        return str(found.experiment_id if found else client.create_experiment(name))
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return str(client.get_experiment_by_name(name).experiment_id)  # Another job has just made it.
