"""Nightly retraining, for Airflow 3. The whole pipeline is one task, so that it stays one MLflow run.

FusionLens runs from its own virtual environment in the project folder: Airflow's needs nothing but this file.
"""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Param

PROJECT = os.environ.get("FUSIONLENS_PROJECT", "/srv/fusionlens")

with DAG(
    "fusionlens_retrain",
    schedule="0 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={"study": Param("my_study", type="string", pattern=r"^[\w.-]+$")},
    doc_md=__doc__,
):
    BashOperator(
        task_id="retrain",
        cwd=PROJECT,
        bash_command='exec .venv/bin/fusionlens run --pipeline=retrain "--params=study=$STUDY"',
        env={"STUDY": "{{ params.study }}"},
        append_env=True,
        do_xcom_push=False,
        retries=2,  # a retry carries on from the last finished step or checkpoint
        retry_delay=timedelta(minutes=15),
        execution_timeout=timedelta(hours=23),
    )
