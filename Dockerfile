# rlvr on vLLM's image, which brings CUDA, torch and vLLM. docs/clusters.md says how to run it.
# The tag is the version of vllm in constraints.txt.
FROM vllm/vllm-openai:v0.32.0

# DVC needs git. The code sandbox needs libseccomp, and bubblewrap where there is no Landlock.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git libseccomp2 \
    && rm -rf /var/lib/apt/lists/*

# One COPY of what .dockerignore lets in, so that the links under src/ and flows/ stay links.
COPY . /opt/rlvr
# The image's own GPU libraries stay, as vLLM was built against them. The rest is as pinned.
RUN grep -Ev '^(cuda-|flashinfer|nvidia-|torch|triton)' /opt/rlvr/constraints.txt > /tmp/pins.txt \
    && uv pip install --system --no-cache --compile-bytecode -c /tmp/pins.txt "/opt/rlvr[ray,vllm]" \
    && rlvr --version

# Under `docker run --user`, the user has no name and no home, and libraries ask for both.
ENV USER=rlvr HOME=/tmp HF_HOME=/hf
WORKDIR /workspace
# vLLM's entry point is its server.
ENTRYPOINT []
CMD ["rlvr", "--help"]
