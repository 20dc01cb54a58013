# Airflow and MLflow on PostgreSQL, Spark, an object store and a GPU worker. See docs/cluster.md.
# Every secret comes from the environment, and only the alert address may be empty.
name: basketry

x-s3: &s3
  AWS_ENDPOINT_URL: http://objects:8333
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}
  AWS_REGION: us-east-1

x-after-build: &after-build
  build-image: {condition: service_completed_successfully}

x-basketry: &basketry
  image: basketry
  # The image is in no registry: the service build-image builds it.
  pull_policy: never
  depends_on: *after-build
  restart: unless-stopped
  init: true
  environment: *s3
  volumes:
    - ./basketry.toml:/srv/basketry/basketry.toml:ro
    - ./exports:/srv/basketry/exports:ro
    - local:/srv/basketry/local
    - logs:/opt/airflow/logs

x-airflow-environment: &airflow-environment
  <<: *s3
  MLFLOW_TRACKING_URI: http://mlflow:5000
  # The DAG processor needs it too: it reports a task whose worker has died.
  BASKETRY_ALERT_URL: ${BASKETRY_ALERT_URL:-}
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?}
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_SECRET_KEY:?}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${AIRFLOW_DB_PASSWORD:?}@airflow-db/airflow
  AIRFLOW__CELERY__RESULT_BACKEND: db+postgresql+psycopg2://airflow:${AIRFLOW_DB_PASSWORD:?}@airflow-db/airflow
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0

x-airflow: &airflow
  <<: *basketry
  environment: *airflow-environment
  depends_on:
    airflow-setup: {condition: service_completed_successfully}

x-postgres: &postgres
  # Another major version cannot open the existing volumes.
  image: postgres:17
  restart: unless-stopped
  healthcheck:
    test: [CMD, pg_isready, --host, 127.0.0.1]
    interval: 5s
    retries: 30

services:
  # The only service with a build section: concurrent builds of one tag race.
  build-image:
    image: basketry
    build: {context: .., dockerfile: infra/Dockerfile}
    pull_policy: build
    command: ["true"]

  airflow-db:
    <<: *postgres
    environment: {POSTGRES_USER: airflow, POSTGRES_PASSWORD: "${AIRFLOW_DB_PASSWORD:?}"}
    volumes: ["airflow-db:/var/lib/postgresql/data"]

  mlflow-db:
    <<: *postgres
    environment: {POSTGRES_USER: mlflow, POSTGRES_PASSWORD: "${MLFLOW_DB_PASSWORD:?}"}
    volumes: ["mlflow-db:/var/lib/postgresql/data"]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}"]

  objects:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the rest stay on the container's loopback.
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0, -master.telemetry=false]
    environment: *s3
    volumes: ["objects:/data"]

  bucket:
    <<: *basketry
    restart: on-failure
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('basketry', exist_ok=True)"]
    depends_on:
      <<: *after-build
      objects: {condition: service_started}

  mlflow:
    <<: *basketry
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
      - --artifacts-destination=s3://basketry/mlflow
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@mlflow-db/mlflow
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      mlflow-db: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  spark-master:
    <<: *basketry
    command: [spark-class, org.apache.spark.deploy.master.Master, --host, spark-master]

  spark-worker:
    <<: *basketry
    command: [spark-class, org.apache.spark.deploy.worker.Worker, "spark://spark-master:7077", --work-dir, /tmp/work]
    deploy: {replicas: 2}
    depends_on: [spark-master]

  airflow-setup:
    <<: *basketry
    restart: "no"
    command:
      - bash
      - -c
      - >-
        airflow db migrate && airflow fab-db migrate && airflow users create --username admin
        --firstname admin --lastname admin --role Admin --email admin@example.org
        --password "$$ADMIN_PASSWORD"
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?}
    depends_on:
      <<: *after-build
      airflow-db: {condition: service_healthy}

  airflow:
    <<: *airflow
    command: [airflow, api-server]
    ports: ["127.0.0.1:8080:8080"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]

  worker:
    <<: *airflow
    command: [airflow, celery, worker, --concurrency=2]

  gpu-worker:
    <<: *airflow
    command: [airflow, celery, worker, --queues=gpu, --concurrency=1]
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes: {airflow-db: {}, mlflow-db: {}, objects: {}, local: {}, logs: {}}
