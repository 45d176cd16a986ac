# The context is a folder of static binaries, which scripts/image builds.
FROM scratch
COPY weir weir-operator weir-sidecar /
USER 14700:14700
ENTRYPOINT ["/weir"]
