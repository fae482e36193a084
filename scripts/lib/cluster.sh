# shellcheck shell=bash
# What the cluster drivers, testcluster and kindcluster, have in common. The tests use either through the same commands.
SELF=$(readlink -f "$0")
SCRIPTS=${SELF%/*}
# shellcheck source=scripts/lib/common.sh
source "$SCRIPTS/lib/common.sh"

# shellcheck disable=SC2034 # the drivers print it
DRIVER_USAGE="       ${0##*/} run CMD...         run the cluster tests' command, telling it where the cluster is
       ${0##*/} image NAME BIN...  load an image of these binaries (in /usr/local/bin; the first is
                                      the entrypoint), their shared libraries and busybox
       ${0##*/} postgres-image NAME  load PostgreSQL's official image, or one that acts like it
       ${0##*/} import FILE        load a docker-save archive
       ${0##*/} postgres stop | crash | start  act on the tests' PostgreSQL; its data is kept
       ${0##*/} exec CMD...        run a command on the node, where \`ctr\` sees the pods' containers"

dispatch() {
  case ${1-}:$# in
    check:1 | up:1 | down:1) "$1" ;;
    *:0 | *:1) usage ;;
    run:*) run_tests "${@:2}" ;;
    image:*) load_image "${@:2}" ;;
    postgres-image:2) load_postgres_image "$2" ;;
    import:2) import_archive <"$2" ;;
    postgres:2) control_postgres "$2" ;;
    exec:*) enter_node "${@:2}" ;;
    *) usage ;;
  esac
}

# export_test_env DATABASE_URL HOST_IP: a superuser's URL, and the address at which pods reach the tests.
export_test_env() {
  export TESTCLUSTER_DRIVER=$SELF TESTCLUSTER_KUBECONFIG=$KUBECONFIG TESTCLUSTER_DATABASE_URL=$1 TESTCLUSTER_HOST_IP=$2
}

# publish_postgres IP: make the tests' PostgreSQL known to pods as postgres.default.svc.
publish_postgres() {
  kubectl apply -f - >/dev/null <<YAML
{apiVersion: v1, kind: Service, metadata: {name: postgres, namespace: default}, spec: {ports: [{port: 5432}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: postgres, namespace: default, labels: {kubernetes.io/service-name: postgres}}
addressType: IPv4
ports: [{name: "", port: 5432}]
endpoints: [{addresses: [$1]}]
YAML
}

# new_root: a temporary folder whose root/ holds busybox and the usual certificate authorities.
new_root() {
  local work applet
  work=$(mktemp -d)
  mkdir -p "$work"/root/{bin,etc,usr/local/bin} && install -d -m 1777 "$work/root/tmp"
  cp /bin/busybox "$work/root/bin/"
  cp --parents /etc/ssl/certs/ca-certificates.crt "$work/root"
  for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$work/root/bin/$applet"; done
  echo "$work"
}

# copy_libraries ROOT BIN: copy the shared libraries that BIN loads, each to its own path.
# The loader is always copied, because ldd leaves it out for a program that needs nothing else.
copy_libraries() {
  { ldd "$2" 2>/dev/null || true; ldd "$BASH" | grep /ld-linux; } | grep -o '/[^ ]*' | xargs realpath -s | sort -u |
    xargs cp -L --parents -t "$1"
}

# load_root WORK NAME CONFIG: load WORK/root as a one-layer image, then delete WORK.
load_root() {
  local work=$1 layer
  tar -C "$work/root" -cf "$work/layer.tar" .
  layer=$(sha256sum "$work/layer.tar" | cut -d' ' -f1)
  echo "{\"architecture\": \"$(dpkg --print-architecture)\", \"os\": \"linux\", \"config\": {$3},
    \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [\"sha256:$layer\"]}}" >"$work/config.json"
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -c manifest.json config.json layer.tar | import_archive
  rm -rf "$work"
}

load_image() {
  local name=$1 work binary start='"Cmd": ["sleep", "2147483647"]'
  shift
  work=$(new_root)
  for binary in "$@"; do
    strip -o "$work/root/usr/local/bin/${binary##*/}" "$binary" # a third of the size, so it loads sooner
    copy_libraries "$work/root" "$binary"
  done
  if (($#)); then start="\"Entrypoint\": [\"/usr/local/bin/${1##*/}\"]"; fi
  load_root "$work" "$name" "\"Env\": [\"PATH=/usr/local/bin:/bin\"], \"User\": \"65532:65532\", $start"
}
