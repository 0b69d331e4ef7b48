FROM docker.io/library/debian:trixie-slim AS runtime
# bcc brings its own Clang as a library. libdw reads DWARF, and libipt decodes Intel PT.
# libseccomp confines the workers and names system calls.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates libdw1t64 libipt2 libseccomp2 libstdc++6 python3 python3-bpfcc \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*

FROM runtime AS dependencies
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        gcc libc6-dev libdw-dev libiberty-dev libipt-dev python3-dev python3-pip \
    && python3 -m venv --without-pip /opt/tailsnap
ENV PIP_NO_CACHE_DIR=1 PIP_PYTHON=/opt/tailsnap/bin/python PIP_ROOT_USER_ACTION=ignore
WORKDIR /source
# The dependencies get a layer of their own, which a change to the code leaves cached.
COPY pyproject.toml ./
RUN python3 -c 'import sys, tomllib; \
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        < pyproject.toml > /tmp/requirements.txt \
    && pip install --requirement /tmp/requirements.txt

FROM dependencies AS build
COPY . ./
RUN pip install --no-deps --root /package .

FROM runtime
LABEL org.opencontainers.image.title="Tailsnap" \
      org.opencontainers.image.description="Shows what one slow call in a production program did." \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/opt/tailsnap/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["tailsnap"]
CMD ["--help"]
COPY --from=dependencies /opt/tailsnap /opt/tailsnap
COPY --from=build /package /
