# Any Debian-like base will do. The runtime sends its own programs in when a container starts.
ARG BASE=debian:stable-slim
FROM ${BASE}

RUN missing=; \
    for pair in python3:python3 python:python-is-python3 node:nodejs bash:bash git:git rg:ripgrep jq:jq; do \
        command -v "${pair%:*}" || missing="$missing ${pair#*:}"; \
    done; \
    if [ -n "$missing" ] && command -v apt-get; then \
        apt-get update \
        && apt-get install -y --no-install-recommends $missing tzdata \
        && rm -rf /var/lib/apt/lists/*; \
    fi \
    && command -v python3

USER 65534:65534
WORKDIR /tmp
