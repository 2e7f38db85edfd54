# Both images. The CUDA one differs only in its lock file: CUDA comes as wheels, and the driver from the host.
ARG BASE=debian:bookworm-20250520-slim
FROM ${BASE} AS system
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git libgsl27 make python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# msprime, tskit, scikit-allel and moments have no wheels for Linux on ARM. The compilers stay in this stage.
FROM system AS packages
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libgsl-dev python3-dev
ARG LOCK=requirements-dev.txt
COPY docker/${LOCK} /opt/requirements.txt
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --quiet --no-cache-dir --require-hashes --no-deps -r /opt/requirements.txt

FROM system
COPY --from=packages /opt/venv /opt/venv
# Show TensorFlow where the CUDA wheels, if there are any, keep their libraries and ptxas.
RUN find /opt/venv -type d -path '*/nvidia/*/lib' > /etc/ld.so.conf.d/popgen-cuda.conf && ldconfig \
    && find /opt/venv -type f -name ptxas -exec ln -sf {} /opt/venv/bin/ \;

COPY pyproject.toml README.md LICENSE /opt/source/
COPY popgen /opt/source/popgen
COPY specs /opt/source/specs
COPY data /opt/source/data
COPY docker/popgen_caches.py /opt/venv/lib/python3.11/site-packages/
RUN /opt/venv/bin/pip install --quiet --no-cache-dir --no-index --no-deps --no-build-isolation /opt/source \
    && echo 'import popgen_caches' > /opt/venv/lib/python3.11/site-packages/popgen_caches.pth \
    && NUMBA_CACHE_DIR=/opt/compiled /opt/venv/bin/popgen compile \
    && chmod -R a+rX /opt/compiled /opt/venv/lib/python3.11/site-packages/popgen* \
    && rm -r /opt/source

ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 PYTHONNOUSERSITE=1
LABEL org.opencontainers.image.title=popgen org.opencontainers.image.licenses=GPL-3.0-or-later
USER 65534:65534
CMD ["popgen", "--help"]
