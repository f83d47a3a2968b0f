# From the top of a clone: docker build -f deploy/Dockerfile -t tensorduct .
# docs/deploy.md says how to run and extend the image.

# Any image that has Go 1.26 or later.
ARG GO_IMAGE=golang:1.26-bookworm
# Debian 12, or an image that is built on it.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${GO_IMAGE} AS command
WORKDIR /source
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/tensorduct ./cmd/tensorduct \
    && install -m 755 deploy/tritonserver /out

FROM ${BASE_IMAGE}
# ModelMesh's liveness probe runs curl in the container.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates curl python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/python \
    && install -d -m 755 /models
ENV PATH=/opt/python/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin PIP_NO_CACHE_DIR=1

COPY deploy/requirements.txt /opt/python/requirements.txt
RUN pip install -r /opt/python/requirements.txt

# Libraries ask for a home and a user's name, and the user may have no line in /etc/passwd.
ENV HOME=/tmp USER=tensorduct
EXPOSE 8000 8001 8002
# There is no ENTRYPOINT, since KServe's arguments begin with the program's name.
CMD ["tritonserver", "--model-repository=/models"]

# The daemon brings its own copy of the package to its models. This copy is for programs that import tensorduct.
COPY python /tmp/python
RUN pip install /tmp/python && rm -r /tmp/python
COPY --from=command /out /usr/local/bin
USER 1000:1000
