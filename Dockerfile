# The last target is the whole service. `--target serving` is an API replica, without torch.
FROM python:3.14-slim AS serving-build
WORKDIR /source
COPY . .
RUN python -m venv /opt/policyserve
ENV PATH=/opt/policyserve/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        | grep -Ev '^(torch|gymnasium|numba)\b' > serving.txt \
    && pip install --requirement serving.txt 'psycopg[binary]' s3fs \
    && pip install --no-deps .

FROM serving-build AS full-build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=postgres,s3
# Box2D has no wheel for this Python.
RUN case "$EXTRAS" in *box2d*) apt-get update && apt-get install -y --no-install-recommends g++ swig;; esac
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch && pip install ".[$EXTRAS]"

FROM python:3.14-slim AS runtime
RUN useradd --create-home --uid 10001 policyserve && install -d -o policyserve -m 700 /data
USER policyserve
ENV PATH=/opt/policyserve/bin:$PATH POLICYSERVE_HOME=/data POLICYSERVE_HOST=0.0.0.0 POLICYSERVE_PORT=8000
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD python -c \
    "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', os.environ['POLICYSERVE_PORT']); c.request('GET', '/readyz'); assert c.getresponse().status == 200"
ENTRYPOINT ["policyserve"]

FROM runtime AS serving
COPY --from=serving-build /opt/policyserve /opt/policyserve
CMD ["serve", "--no-trainer"]

FROM runtime AS full
COPY --from=full-build /opt/policyserve /opt/policyserve
CMD ["serve"]
