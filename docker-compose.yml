# `docker compose up` serves a team that already runs INCEpTION; `docker compose --profile inception up` starts one
# too. Neither needs a .env file, but any WELT_* setting can go in one. See docs/docker.md.
name: welt

x-welt: &welt
  build: .
  init: true

x-settings: &settings
  env_file:
    - path: .env
      required: false

x-data: &data
  WELT_DATA_DIR: /data
  # A profile cannot change the server's environment, so `inception-settings` leaves the connection here.
  WELT_ENV_FILE: /data/inception.env

x-queue: &queue
  WELT_REDIS_URL: redis://redis:6379/0
  WELT_SECRETS_DIR: /secrets

# The server's credentials, and settings that depend on its files. An empty setting counts as unset.
x-server-only: &server-only
  WELT_CONFIG: ""
  WELT_TASKS: ""
  WELT_NIGHTLY_WEIGHTING: ""
  WELT_TOKEN: ""
  WELT_ADMIN_TOKEN: ""
  WELT_METRICS_TOKEN: ""
  WELT_WEBHOOK_SECRET: ""
  WELT_INCEPTION_URL: ""
  WELT_INCEPTION_USER: ""
  WELT_INCEPTION_PASSWORD: ""

services:
  server:
    <<: [*welt, *settings]
    command: [welt, serve]
    environment:
      <<: [*data, *queue]
      WELT_PORT: ${WELT_PORT:-5000}
      # The URL to paste is printed with this address: the one at which INCEpTION reaches the server.
      WELT_PUBLIC_URL: ${WELT_PUBLIC_URL:-}
      # The server keeps the nightly schedule and puts the jobs in Redis, so there is no scheduler service.
      # Left empty, it is the one in /data/welt.toml, or else 02:00.
      WELT_SCHEDULE: ${WELT_SCHEDULE:-}
      TZ: ${TZ:-UTC}
    ports:
      - ${SERVER_BIND:-127.0.0.1}:${WELT_PORT:-5000}:${WELT_PORT:-5000}
    networks: [default, queue]
    volumes:
      - data:/data
      - models:/models
      - worker-credential:/secrets
    depends_on:
      redis: {condition: service_healthy}
      reset-connection: {condition: service_completed_successfully}
      inception-settings: {condition: service_completed_successfully, required: false}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import requests; requests.get("http://127.0.0.1:${WELT_PORT:-5000}/healthz", proxies={"http":""}).raise_for_status()
      interval: 10s
      timeout: 10s
      start_period: 2m
    restart: unless-stopped

  worker:
    <<: [*welt, *settings]
    command: [welt, worker]
    # No data volume: each job's texts and options come from the server. It reads .env for the proxy, the model hub
    # and the device. Passing those on by name would override the proxy in Docker's own configuration.
    environment:
      <<: [*queue, *server-only]
      WELT_SERVER_URL: http://server:${WELT_PORT:-5000}
      WELT_WORKER_TOKEN: ${WELT_WORKER_TOKEN:-}
      HF_TOKEN: ${HF_TOKEN:-}
      HF_HUB_OFFLINE: ${HF_HUB_OFFLINE:-0}
    networks: [default, queue]
    volumes:
      - models:/models
      - worker-credential:/secrets
    depends_on:
      server: {condition: service_healthy}
    healthcheck:
      test: [CMD, welt, doctor, worker]
      interval: 30s
      timeout: 20s
      start_period: 1m
    # `nice` counts only within a container. This is the kernel's weight for nice 19, against a default of 1024.
    cpu_shares: 15
    # On SIGTERM the worker returns its run to the server, which can take longer than the default of 10 s.
    stop_grace_period: 30s
    restart: unless-stopped

  redis:
    image: redis:8-alpine
    user: redis
    command: [redis-server, --appendonly, "yes"]
    networks: [queue]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 10s
      timeout: 5s
    restart: unless-stopped

  # The server syncs with the bundled INCEpTION only if the `up` that created these containers started it.
  # `restart` and `start` run this container again, so it leaves a marker file in its own file system.
  reset-connection:
    <<: *welt
    command: [sh, -c, "test -e reset-done || { rm -f /data/inception.env && touch reset-done; }"]
    network_mode: none
    volumes:
      - data:/data

  inception-settings:
    <<: [*welt, *settings]
    profiles: [inception]
    command:
      - welt
      - prepare-inception
      - /inception
      - --env-file
      - /data/inception.env
      - --database-url
      - jdbc:mariadb://inception-db:3306/inception?useSSL=false&useUnicode=true&characterEncoding=UTF-8
    environment:
      WELT_DATA_DIR: /data
      WELT_PUBLIC_URL: http://server:${WELT_PORT:-5000}
      WELT_INCEPTION_URL: http://inception:8080
    network_mode: none
    volumes:
      - data:/data
      - inception:/inception
    depends_on:
      reset-connection: {condition: service_completed_successfully}

  inception-db:
    image: mariadb:11.4
    profiles: [inception]
    command: [mariadbd, --character-set-server=utf8mb4, --collation-server=utf8mb4_bin]
    environment:
      MARIADB_DATABASE: inception
      MARIADB_USER: inception
      # `inception-settings` generates both. The entry point reads them as root; the database's user cannot.
      MARIADB_PASSWORD_FILE: /inception/mariadb/password
      MARIADB_ROOT_PASSWORD_FILE: /inception/mariadb/root-password
      MARIADB_ROOT_HOST: localhost
      MARIADB_AUTO_UPGRADE: "1"
    networks: [database]
    volumes:
      - inception-db:/var/lib/mysql
      - inception:/inception:ro,nocopy
    depends_on:
      inception-settings: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 10s
      timeout: 10s
      start_period: 2m
    stop_grace_period: 1m
    restart: unless-stopped

  # The image brings its own health check.
  inception:
    image: ghcr.io/inception-project/inception:41.4
    profiles: [inception]
    # The image's own command runs Java under `sh -c` and `su`, where SIGTERM never reaches it.
    user: "2000:2000"
    init: true
    command:
      - sh
      - -c
      - >-
        exec java $$JAVA_MEM_OPTS $$JAVA_OPTS --add-modules jdk.incubator.vector --enable-native-access=ALL-UNNAMED
        -Djava.awt.headless=true -Dinception.home=/export -jar inception-app-standalone.jar $$APP_ARGS
    environment:
      # Its default is most of the host's memory, which would leave none for the models.
      JAVA_MEM_OPTS: -Xmx${INCEPTION_MEMORY:-3g}
    ports:
      - ${INCEPTION_BIND:-127.0.0.1}:${INCEPTION_PORT:-8080}:8080
    networks: [default, database]
    volumes:
      # Without nocopy, the new volume would take its owner from this image: root.
      - inception:/export:nocopy
    depends_on:
      inception-db: {condition: service_healthy}
    healthcheck:
      start_period: 5m
    stop_grace_period: 1m
    restart: unless-stopped

  starter:
    <<: [*welt, *settings]
    profiles: [inception]
    command: [welt, starter, --upload, --if-empty, --variant, "${STARTER_VARIANT:-biomedical}"]
    environment:
      <<: *data
      WELT_SERVER_URL: http://server:${WELT_PORT:-5000}
      WELT_PUBLIC_URL: http://server:${WELT_PORT:-5000}
      WELT_INCEPTION_URL: http://inception:8080
    volumes:
      - data:/data
    depends_on:
      server: {condition: service_healthy}
      inception: {condition: service_healthy}

networks:
  # Redis has no password, so only the server and the worker may reach it.
  queue:
    internal: true
  database:
    internal: true

volumes:
  data:
  models:
  worker-credential:
  redis:
  inception:
  inception-db:
