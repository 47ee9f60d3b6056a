# Build from the repository's root: docker build -f cluster/Dockerfile -t YOUR-IMAGE .
FROM rayproject/ray:2.61.0-py314-cu126
COPY --chown=ray:users . /home/ray/fourdiff-source
# A bare `ray job submit` uploads nothing, and runs where the head was started.
WORKDIR /home/ray/fourdiff-source
RUN bash cluster/install.sh
ENV FOURDIFF_CONFIG=/home/ray/fourdiff-source/cluster/paper.yaml \
    RAY_JOB_STOP_WAIT_TIME_S=600 \
    RAY_USAGE_STATS_ENABLED=0
