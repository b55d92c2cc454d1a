import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type Base, GUEST, METADATA_ADDRESS, rootfs } from './layout.js';
import type { Instance } from './metadata.js';
import { run, sh } from './shell.js';

export interface Image {
  /** Google's images of Debian and Rocky have none, while those of Ubuntu do. */
  cloudInit?: boolean;
  base?: Base;
  /** By their paths from the root. One that starts with #! is a program. */
  files?: Record<string, string>;
  /** A script that is run in the image before its first boot. */
  prepare?: string;
  /** Folders that are volumes of their own, from which no program runs. */
  noexec?: string[];
}

const IMAGE = {
  'etc/cloud/cloud.cfg.d/90-test.cfg': 'datasource_list: [NoCloud]\nnetwork: {config: disabled}\nlocale: false\n',
  'etc/systemd/network/10-test.network': `[Match]
Name=host0 e*
[Network]
Address=${GUEST}/24
LinkLocalAddressing=no
IPv6AcceptRA=no
`,
  // Indexing all the public ones again would take a third of a boot.
  'etc/ca-certificates.conf': 'mozilla/ISRG_Root_X1.crt\n',
  'etc/hostname': 'image\n',
  'etc/resolv.conf': '',
  'etc/machine-id': '',
  'etc/fstab': '',
};

/** Stands for Google's guest agent, which fetches and runs the script on every boot. */
const GCP_IMAGE = {
  'etc/systemd/system/google-startup-scripts.service': `[Unit]
Wants=network-online.target
After=network-online.target
[Service]
Type=oneshot
ExecStart=/bin/sh /usr/local/bin/run-startup-script
KillMode=process
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target
`,
  'usr/local/bin/run-startup-script': `folder=$(mktemp -d)
curl -fsS -H 'Metadata-Flavor: Google' -o "$folder/startup-script" \\
  http://${METADATA_ADDRESS}/computeMetadata/v1/instance/attributes/startup-script || exit
chmod 755 "$folder/startup-script"
bash -c "$folder/startup-script"
code=$?
rm -r "$folder"
echo "startup-script exit status $code"
exit $code
`,
};

/** What Azure's data source and its agent keep. */
function azureCopies(userData: Buffer) {
  const encoded = userData.toString('base64');
  return {
    'var/lib/waagent/CustomData': encoded,
    'var/lib/waagent/ovf-env.xml': `<Environment><ns1:CustomData>${encoded}</ns1:CustomData></Environment>`,
  };
}

/** Gives cloud-init, through NoCloud, what its data source for that cloud would. */
function seedFor({ cloud, id, userData }: Instance) {
  const metadata = {
    // On Azure its bytes may be in another order than in the cloud's own id.
    'instance-id': cloud === 'azure' ? [...id].reverse().join('') : id,
    'local-hostname': 'from-cloud',
    // These two data sources keep the script among the metadata.
    ...(cloud === 'gcp' && { 'instance-data': JSON.stringify({ 'startup-script': userData.toString() }) }),
    ...(cloud === 'oci' && { metadata: { user_data: userData.toString('base64') } }),
  };
  return { 'user-data': cloud === 'gcp' ? '' : userData, 'meta-data': JSON.stringify(metadata) };
}

function writeAll(folder: string, files: Record<string, string | Buffer>) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content, { mode: content.toString().startsWith('#!') ? 0o755 : 0o644 });
  }
}

/** `root` is the machine's disk and `changes` all that was ever written to it. The seed is no part of either. */
export async function makeDisk(folder: string, instance: Instance, image: Image = {}) {
  const { cloudInit = true, base, files = {}, prepare = '', noexec = [] } = image;
  const { cloud } = instance;
  const disk = { root: join(folder, 'root'), changes: join(folder, 'changes'), seed: join(folder, 'seed') };
  await sh(
    `mkdir -p "$1" && cd "$1" && mkdir root changes work && mkdir -m 700 seed
    mount -t overlay -o "lowerdir=$2,upperdir=$1/changes,workdir=$1/work" none root`,
    folder,
    rootfs(base),
  );
  writeAll(disk.root, { ...IMAGE, ...(cloud === 'gcp' && GCP_IMAGE) });
  if (cloud === 'azure') writeAll(disk.root, azureCopies(instance.userData));
  if (!cloudInit) writeAll(disk.root, { 'etc/cloud/cloud-init.disabled': '' });
  const units = ['systemd-networkd', ...(cloud === 'gcp' ? ['google-startup-scripts'] : [])];
  await run('chroot', [disk.root, 'systemctl', 'enable', ...units]);
  writeAll(disk.root, files);
  await run('chroot', [disk.root, 'sh', '-ec', prepare]);
  for (const path of noexec) await sh('mount --bind "$1" "$1" && mount -o remount,bind,noexec "$1"', disk.root + path);
  writeAll(disk.seed, seedFor(instance));
  return disk;
}
