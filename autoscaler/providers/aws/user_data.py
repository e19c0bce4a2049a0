"""What an instance runs at its first boot: plain bash around the node script."""

import email
import shlex
from dataclasses import dataclass
from email.message import Message
from email.mime.multipart import MIMEMultipart

from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput, shown
from autoscaler.providers.node_script import node_script

MOST_BYTES = 16 * 1024
_MIME_STARTS = ("content-type:", "mime-version:")

# Users and tests run user data by hand, some of them on an EC2 machine of their own. So it takes all three signs to
# power off: cloud-init started this script, for this instance id, on EC2's hardware.
_PREAMBLE = r"""#!/bin/bash
say() { echo "autoscaler: $*" >&2; }
instance_id() { grep -Exs -m1 'i-[0-9a-f]{8,17}' "$@"; }
ask_metadata() {
  case "${AWS_EC2_METADATA_DISABLED:-}" in [Tt][Rr][Uu][Ee]) return 1 ;; esac
  local url="${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}" token
  local get=(curl -fs --noproxy '*' --connect-timeout 1 --max-time 2 --retry 1)
  token=$("${get[@]}" -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${url%/}/latest/api/token") &&
    "${get[@]}" -H "X-aws-ec2-metadata-token: $token" "${url%/}/latest/meta-data/instance-id" | instance_id
}
booted_as=$(instance_id /var/lib/cloud/data/instance-id || instance_id /run/cloud-init/.instance-id)
export AUTOSCALER_NODE_ID="${AUTOSCALER_NODE_ID:-${booted_as:-$(ask_metadata)}}"
if [ -z "$AUTOSCALER_NODE_ID" ]; then
  AUTOSCALER_NODE_ID=$HOSTNAME
  say "found no instance id, so this node joins as $HOSTNAME"
fi
at_boot() { [[ $0 == /var/lib/cloud/instance*/scripts/* ]]; }
on_this_instance() {
  at_boot && [ "$booted_as" = "$AUTOSCALER_NODE_ID" ] &&
    { grep -qsx "$booted_as" /sys/class/dmi/id/board_asset_tag || grep -qsi '^ec2' /sys/hypervisor/uuid; }
}
finish() {
  say "the node has ended with status $?"
  rm -rf "$folder"
  if on_this_instance; then poweroff; fi
}
folder=
trap finish EXIT
folder=$(mktemp -d) && chmod 755 "$folder" || exit"""

_RUN = r"""chmod 644 "$folder/node"
if at_boot || { [ "$EUID" = 0 ] && [ "$user" != root ] && id "$user" &>/dev/null; }; then
  printf -v command 'export AUTOSCALER_NODE_ID=%q; ulimit -Sn hard; . %q' "$AUTOSCALER_NODE_ID" "$folder/node"
  runuser -l "$user" -s /bin/bash -c "$command" </dev/null
else
  bash "$folder/node" </dev/null
fi
"""

_READ_WITH_BOTO3 = (
    "import sys, boto3; _, name, region, url = sys.argv; "
    'ssm = boto3.client("ssm", region_name=region, endpoint_url=url or None); '
    'print(ssm.get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"])'
)
# After the set-up, which may be what installs the AWS CLI or boto3, and which may have turned tracing on.
_READ_SECRETS = rf"""set +x
read_secrets() {{
  aws ssm get-parameter --name "$1" --region "$2" ${{3:+--endpoint-url "$3"}} \
    --with-decryption --query Parameter.Value --output text ||
    "$AUTOSCALER_PYTHON" -c '{_READ_WITH_BOTO3}' "$@"
}}
for pause in 2 5 15 last; do
  secrets=$(read_secrets "${{parameter[@]}}") && break
  if [ $pause = last ]; then
    echo "autoscaler: cannot read $parameter; it takes the AWS CLI or boto3, and ssm:GetParameter" >&2
    exit 1
  fi
  sleep $pause
done
eval "$secrets"
unset secrets"""


@dataclass(frozen=True)
class SecretSource:
    name: str
    region: str
    endpoint_url: str


def user_data(kind: InstanceType, join_script: str, own: str, run_as: str, secrets: SecretSource | None) -> str:
    """`own` is the user's UserData, which comes first."""
    if secrets and join_script:
        source = shlex.join((secrets.name, secrets.region, secrets.endpoint_url))
        join_script = f"parameter=({source})\n{_READ_SECRETS}\n{join_script}"
    own = own.lstrip()
    lines = [_PREAMBLE]
    if own.startswith("#!"):
        lines += [_written_to("first", own), 'chmod 700 "$folder/first"']
        lines.append('"$folder/first" </dev/null || say "node_config.UserData ended with status $?"')
    lines += [_written_to("node", node_script(kind, join_script, owns_machine=True)), f"user={shlex.quote(run_as)}"]
    script = "\n".join([*lines, _RUN])
    whole = script if not own or own.startswith("#!") else _multipart(own, script)
    if (size := len(whole.encode())) > MOST_BYTES:
        raise BadInput(
            f"the user data comes to {size:,} bytes, over EC2's limit of {MOST_BYTES:,} (16 KB); "
            "move long setup_commands or UserData into the image, or into a script that they download"
        )
    return whole


def check_own_user_data(own: str) -> None:
    if own.strip() and not own.lstrip().lower().startswith(("#!", "#cloud-config", *_MIME_STARTS)):
        message = f"expected a script that starts with #!, #cloud-config or MIME, and not base64; got {shown(own[:20])}"
        raise BadInput(message, "UserData")


def _written_to(name: str, text: str) -> str:
    end = "END_OF_FILE"
    while end in text:
        end += "_"
    return f"cat >\"$folder/{name}\" <<'{end}'\n{text.rstrip()}\n{end}"


def _multipart(own: str, script: str) -> str:
    if own.lower().startswith(_MIME_STARTS):
        parts = [part for part in email.message_from_string(own).walk() if not part.is_multipart()]
    else:
        parts = [_part("text/cloud-config", own)]
    last = _part("text/x-shellscript", script)
    # cloud-init runs scripts in the order of their names, runcmd among them, and this one does not return.
    last.add_header("Content-Disposition", "attachment", filename="zz-autoscaler")
    return MIMEMultipart(_subparts=[*parts, last]).as_string()


def _part(content_type: str, text: str) -> Message:
    part = Message()
    part["Content-Type"] = content_type
    part.set_payload(text, "us-ascii" if text.isascii() else "utf-8")
    return part
