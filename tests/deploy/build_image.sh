#!/bin/sh
# build_image.sh FOLDER [buildah build's options]
# Builds the Dockerfile as `fewsight`, in a store in FOLDER, with no container engine and no registry of images.
# Debian with its own Python stands in for the first FROM. It needs root, debootstrap, buildah and about 25 GB.
set -eu
mkdir -p "$1"
folder=$(realpath "$1")
shift
buildah() { command buildah --root "$folder/images" --runroot "$folder/run" --storage-driver vfs "$@"; }
policy=--signature-policy=$folder/policy.json # only images of this store
echo '{"default": [{"type": "reject"}], "transports": {"containers-storage": {"": [{"type": "insecureAcceptAnything"}]}}}' >"$folder/policy.json"

if ! buildah inspect --type image base >/dev/null 2>&1; then
    rm -rf "$folder/base"
    debootstrap --variant=minbase --include=ca-certificates,python-is-python3,python3-venv bookworm "$folder/base"
    container=$(buildah from "$policy" scratch)
    buildah copy --quiet "$container" "$folder/base" /
    # It trusts the authorities that this machine trusts, and reaches the model hub as this machine does.
    trusted=/etc/ssl/certs/ca-certificates.crt
    buildah copy --quiet "$container" $trusted $trusted
    for variable in PATH=/usr/local/bin:/usr/sbin:/usr/bin LANG=C.UTF-8 PIP_CERT=$trusted SSL_CERT_FILE=$trusted \
        $(env | grep -E '^HF_(ENDPOINT|HUB_DISABLE_XET|HUB_[A-Z]*_TIMEOUT)='); do
        buildah config --env "$variable" "$container"
    done
    buildah commit "$policy" --quiet --rm --format docker "$container" base
    rm -rf "$folder/base"
fi

# Without --ulimit, buildah asks for higher limits than a machine may allow.
buildah build "$policy" --from base --pull=never --isolation chroot --format docker --tag fewsight \
    --ulimit "nofile=$(ulimit -Hn)" --ulimit nproc=4096 "$@" "$(dirname "$0")/../.."
