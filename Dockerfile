ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
# Mesh closes a pod's ports with iptables.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates iptables python3 \
    && rm -r /var/lib/apt/lists/*

FROM runtime AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
# The secret `ca` is for a network that reaches the package index through a proxy with a CA of its own.
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi \
    && python3 -m venv --without-pip /opt/podsteward \
    && pip --python /opt/podsteward/bin/python install --no-cache-dir --constraint constraints.txt .

FROM runtime
COPY --from=build /opt/podsteward /opt/podsteward
ENV PATH=/opt/podsteward/bin:/usr/sbin:/usr/bin
USER 65534:65534
ENTRYPOINT ["podsteward"]
