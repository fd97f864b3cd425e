FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /usr/src/welt

# The dependencies are gigabytes, so they have a layer that a change to the code leaves alone.
COPY requirements.lock ./
RUN pip install --no-deps -r requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY recommender recommender
COPY trainer trainer
COPY typesystems typesystems
RUN pip install --no-deps .

# A new volume takes its owner from the folder that it is mounted on. 2000 is also the user of INCEpTION's image,
# which must read the settings that we write into its home.
RUN useradd --uid 2000 --user-group --create-home welt \
    && install -d -o welt -g welt -m 700 /data /models /secrets /inception
USER 2000:2000
WORKDIR /home/welt

ENV WELT_HOST=0.0.0.0 WELT_DATA_DIR=/data HF_HOME=/models PYTHONUNBUFFERED=1
EXPOSE 5000
CMD ["welt", "serve"]
