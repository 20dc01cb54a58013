# One image for Airflow, MLflow, Spark and training. Build it from the repository's root.
FROM python:3.14-slim-trixie

# LightGBM's wheel needs libgomp.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 openjdk-25-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/basketry
COPY requirements.lock ./
# Airflow's extras for several workers, and for real logins, are not in the lock file.
RUN pip install --no-cache-dir uv==0.14.1 \
    && uv pip install --system --no-cache --compile-bytecode -r requirements.lock \
    && uv pip install --system --no-cache -c requirements.lock \
        apache-airflow-providers-celery apache-airflow-providers-fab \
        apache-airflow-providers-postgres redis

COPY pyproject.toml README.md ./
COPY src src
COPY dags dags
COPY expectations expectations
COPY jobs jobs
COPY ml ml
RUN uv pip install --system --no-cache --no-deps . \
    && basketry setup --s3 \
    && useradd --create-home --uid 1000 basketry \
    && install -d -o basketry /opt/airflow/dags /opt/airflow/logs /srv/basketry/local \
    && chown basketry /opt/airflow \
    && cp dags/basketry_*.py /opt/airflow/dags/

USER basketry
WORKDIR /srv/basketry
ENV AIRFLOW_HOME=/opt/airflow \
    BASKETRY_CONFIG=/srv/basketry/basketry.toml \
    MLFLOW_DISABLE_TELEMETRY=true
