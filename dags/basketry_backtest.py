"""The Airflow DAG `basketry_backtest`. Copy this file into Airflow's DAGs directory.

The installed package defines the DAG, so a copy stays current when basketry is upgraded.
"""

from basketry.dags.factories.backtest import create_backtest_dag

dag = create_backtest_dag()
