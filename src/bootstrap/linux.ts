import { stringify } from 'yaml';
import { mountsOf } from './fstab.js';
import { installationOf, type RenderInput } from './input.js';
import { inlineCredentials, nodeSettings, type Setting } from './settings.js';
import { putCommand, shellQuote } from './shell.js';
import { optionalTemplate, template } from './templates.js';

/** In memory, so that it never reaches the disk. */
const INSTALLER_PATH = '/run/muster-install.sh';

/** The program that stays on the node: only the parts that this pool uses, and none of its values. */
export function renderProgram({ pool, machine, identity }: RenderInput): string {
  const { bootstrap } = pool;
  const joins = 'token' in identity;
  // A cloud has a part if it has a metadata service.
  const cloudPart = optionalTemplate(`linux/clouds/${machine.provisioner.cloud.name}.sh`);
  const parts = {
    paths: true,
    common: true,
    proxy: bootstrap.proxy,
    ca: bootstrap.caBundle,
    metadata: cloudPart,
    join: joins,
    inline: !joins,
    guard: cloudPart && bootstrap.metadataGuard.enabled,
    files: bootstrap.files.length,
    mounts: mountsOf(machine).length,
    ecr: bootstrap.ecrRegistries.length,
    boot: true,
    agent: joins,
    spot: joins && cloudPart && machine.market === 'spot',
  };
  const used = Object.entries(parts).flatMap(([name, wanted]) => (wanted ? [template(`linux/${name}.sh`)] : []));
  return ['#!/bin/sh', ...used, cloudPart, template('linux/main.sh')].filter(Boolean).join('\n');
}

/** Stores the program and its settings on the node, and starts it. */
export function renderScript(input: RenderInput): string {
  const { identity, machine, masked } = input;
  const puts = (settings: Setting[]): string[] =>
    settings.flatMap(([path, value]) => (value === undefined ? [] : [putCommand(path, value, masked)]));
  const script = [
    '#!/bin/sh',
    '# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088 # Quoted values are data.',
    // A shell reads all of a group before it runs any, so a truncated script does nothing.
    '{',
    optionalTemplate(`linux/clouds/${machine.provisioner.cloud.name}.install.sh`),
    template('linux/paths.sh'),
    template('linux/install.sh'),
    `begin_install ${shellQuote(installationOf(identity))}`,
    ...puts(nodeSettings(input)),
    `cat >node.sh <<'MUSTER_PROGRAM'\n${renderProgram(input)}\nMUSTER_PROGRAM`,
    'cd "$credentials"',
    ...puts(inlineCredentials(input)),
    'finish_install',
    '} </dev/null\n',
  ];
  return script.filter(Boolean).join('\n');
}

export function renderCloudConfig(input: RenderInput): string {
  const document = {
    write_files: [{ path: INSTALLER_PATH, permissions: '0600', content: renderScript(input) }],
    runcmd: [['sh', INSTALLER_PATH]],
  };
  return `#cloud-config\n${stringify(document, { version: '1.1', blockQuote: 'literal', lineWidth: 0 })}`;
}
