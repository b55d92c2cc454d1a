import { CLOUDS } from '../clouds/registry.js';
import { fold, suggest } from '../config/suggest.js';
import { MusterError } from '../model/errors.js';

/** The clouds that `muster init` has a starting file for. */
export function starterClouds(): string[] {
  return CLOUDS.filter(({ starter }) => starter).map(({ name }) => name);
}

/** A commented, valid file that works from a machine which the nodes can't reach. */
export function starterConfig(cloudName: string): string {
  const cloud = CLOUDS.find(({ name }) => fold(name) === fold(cloudName));
  if (!cloud?.starter) {
    const remedy = suggest(cloudName, starterClouds());
    throw new MusterError('invalid_argument', `There is no starting file for ${JSON.stringify(cloudName)}. ${remedy}`);
  }
  const bootstrap = `
bootstrap:
  # Inline: all that a node needs travels in its user data, so it never has to reach Muster.
  # Once nodes can reach it, set server.publicUrl and "mode: join", and remove registerOn below.
  mode: inline
  # Each is a root-only file in $MUSTER_CREDENTIALS while the steps run.
  # credentials:
  #   worker-token: { env: WORKER_TOKEN }
  steps:
    - name: hello
      run: echo "$MUSTER_NODE_NAME is up in the pool $MUSTER_POOL"
`;
  return `# Muster on ${cloud.name}. Put in your own values, and then, with --config and this file's name:
#
#   muster doctor                          checks them, and launches nothing
#   muster serve
#   muster scale default --add 1 --wait
#   muster scale default --to 0 --wait     nodes run, and cost money, until you remove them

# Tags every instance. Two services in one account need different names.
cluster: muster

provisioners:
  ${cloud.name}:
    cloud: ${cloud.name}
${cloud.starter.provisioner.trimEnd().replace(/^(?=.)/gm, '    ')}
${Object.keys(cloud.userData).length ? bootstrap : ''}
pools:
  default:
    # A hard cap: nodes that are starting or ending count too.
    maxNodes: 2
    # A node counts as registered once the cloud says that it runs.
    registerOn: running
    # In order of preference.
    machines:
      - { provisioner: ${cloud.name}, type: ${cloud.starter.type} }
`;
}
