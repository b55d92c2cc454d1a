import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type ChannelCredentials, Client, credentials, status } from '@grpc/grpc-js';
import { loadSync, type MessageTypeDefinition, type ServiceDefinition } from '@grpc/proto-loader';

export type Release = '1.33' | '1.36';

// biome-ignore lint/suspicious/noExplicitAny: messages are loaded at run time
type Message = any;

const PACKAGE = 'clusterautoscaler.cloudprovider.v1.externalgrpc';

const RENUMBERED = {
  '1.33': {
    nodePrice: 'Time start = 2; Time end = 3;',
    podPrice: 'Pod pod = 1; Time start = 2; Time end = 3;',
    template: 'Node nodeInfo = 1;',
    durations: 'MetaDuration unneeded = 3; MetaDuration unready = 4; MetaDuration provision = 5;',
  },
  '1.36': {
    nodePrice: 'Time start = 4; Time end = 5;',
    podPrice: 'bytes podBytes = 4; Time start = 5; Time end = 6;',
    template: 'bytes nodeBytes = 2;',
    durations: 'Time unneeded = 8; Time unready = 9; Time provision = 10;',
  },
};

/** One release's view of the protocol. It shares nothing with the proto that Muster serves. */
function protoOf(release: Release) {
  const { nodePrice, podPrice, template, durations } = RENUMBERED[release];
  const id = 'string id = 1;';
  const rpcs = {
    NodeGroups: ['', 'repeated Group nodeGroups = 1;'],
    NodeGroupForNode: ['Ref node = 1;', 'Group nodeGroup = 1;'],
    PricingNodePrice: [`Ref node = 1; ${nodePrice}`, 'double price = 1;'],
    PricingPodPrice: [podPrice, 'double price = 1;'],
    GPULabel: ['', 'string label = 1;'],
    GetAvailableGPUTypes: ['', 'map<string, Anything> gpuTypes = 1;'],
    Cleanup: ['', ''],
    Refresh: ['', ''],
    NodeGroupTargetSize: [id, 'int32 targetSize = 1;'],
    NodeGroupIncreaseSize: ['int32 delta = 1; string id = 2;', ''],
    NodeGroupDeleteNodes: ['repeated Ref nodes = 1; string id = 2;', ''],
    NodeGroupDecreaseTargetSize: ['int32 delta = 1; string id = 2;', ''],
    NodeGroupNodes: [id, 'repeated Instance instances = 1;'],
    NodeGroupTemplateNodeInfo: [id, template],
    NodeGroupGetOptions: [`${id} Options defaults = 2;`, 'Options options = 1;'],
  };
  const each = Object.entries(rpcs);
  return `syntax = "proto3"; package ${PACKAGE};
    service CloudProvider { ${each.map(([name]) => `rpc ${name}(${name}In) returns (${name}Out);`).join(' ')} }
    ${each.map(([name, [input, output]]) => `message ${name}In { ${input} } message ${name}Out { ${output} }`).join(' ')}
    message Group { string id = 1; int32 minSize = 2; int32 maxSize = 3; string debug = 4; }
    message Ref { string providerID = 1; string name = 2; map<string, string> labels = 3; }
    message Instance { string id = 1; Status status = 2; }
    enum State { unspecified = 0; instanceRunning = 1; instanceCreating = 2; instanceDeleting = 3; }
    message Status { State instanceState = 1; ErrorInfo errorInfo = 2; }
    message ErrorInfo { string errorCode = 1; string errorMessage = 2; int32 instanceErrorClass = 3; }
    message Options { double threshold = 1; double gpuThreshold = 2; bool zeroOrMax = 6; bool ignoreDaemonSets = 7; ${durations} }
    message Time { int64 seconds = 1; int32 nanos = 2; }
    message MetaDuration { int64 duration = 1; }
    message Anything { string typeUrl = 1; bytes value = 2; }
    message Node { Meta metadata = 1; Spec spec = 2; NodeStatus status = 3; }
    message Meta { string name = 1; map<string, string> labels = 11; }
    message Spec { string providerID = 3; repeated Taint taints = 5; }
    message Taint { string key = 1; string value = 2; string effect = 3; }
    message NodeStatus { map<string, Quantity> capacity = 1; map<string, Quantity> allocatable = 2; repeated Condition conditions = 4; }
    message Condition { string type = 1; string status = 2; }
    message Quantity { string string = 1; }
    message Pod { Meta metadata = 1; PodSpec spec = 2; }
    message PodSpec { repeated Container containers = 2; }
    message Container { string name = 1; Requirements resources = 8; }
    message Requirements { map<string, Quantity> limits = 1; map<string, Quantity> requests = 2; }`;
}

/** Calls as the Cluster Autoscaler of one release does, through grpc-js. */
export function connectAutoscaler(
  address: string,
  release: Release,
  tls: ChannelCredentials = credentials.createInsecure(),
) {
  const dir = mkdtempSync(join(tmpdir(), 'muster-proto-'));
  writeFileSync(join(dir, 'client.proto'), protoOf(release));
  const types = loadSync(join(dir, 'client.proto'), { keepCase: true, longs: Number, enums: String, defaults: true });
  rmSync(dir, { recursive: true });
  const service = types[`${PACKAGE}.CloudProvider`] as ServiceDefinition;
  const type = (name: string) => types[`${PACKAGE}.${name}`] as MessageTypeDefinition<Message, Message>;
  const client = new Client(address, tls, {
    'grpc.enable_http_proxy': 0,
    'grpc.use_local_subchannel_pool': 1,
    'grpc.ssl_target_name_override': 'localhost',
  });

  const call = (name: string, input: object = {}) =>
    new Promise<Message>((resolve, reject) => {
      const { path, requestSerialize, responseDeserialize } = service[name];
      client.makeUnaryRequest(path, requestSerialize, responseDeserialize, input, (error, output) =>
        error ? reject(error) : resolve(output),
      );
    });

  const size = async (id: string) => (await call('NodeGroupTargetSize', { id })).targetSize as number;
  const instances = async (id: string) => (await call('NodeGroupNodes', { id })).instances as Message[];

  return {
    call,
    size,
    instances,
    /** The options that it goes by. An answer replaces them all, even the one that the protocol has no field for. */
    async options(id: string, defaults: object) {
      try {
        const { options } = await call('NodeGroupGetOptions', { id, defaults });
        return { ...options, startUpMinutes: release === '1.33' ? 15 : 0 };
      } catch (error) {
        if ((error as Message).code !== status.UNIMPLEMENTED) throw error;
        return { ...defaults, startUpMinutes: 15 };
      }
    },
    /** How many nodes it waits for, rather than buying more: the target, less the cluster's Nodes that are members. */
    async upcoming(id: string, providerIds: string[]) {
      await call('Refresh');
      let members = 0;
      for (const providerID of providerIds) {
        const { nodeGroup } = await call('NodeGroupForNode', { node: { providerID, name: 'worker' } });
        if (nodeGroup.id === id) members++;
      }
      return Math.max(0, (await size(id)) - members);
    },
    /** As in each of its loops, whatever the group's minimum. Gives how many there were. */
    async deleteFailed(id: string) {
      const failed = (await instances(id)).filter((instance) => instance.status.errorInfo);
      const nodes = failed.map((instance) => ({ providerID: instance.id, name: instance.id }));
      if (nodes.length) await call('NodeGroupDeleteNodes', { id, nodes });
      return nodes.length;
    },
    async template(id: string) {
      const { nodeInfo, nodeBytes } = await call('NodeGroupTemplateNodeInfo', { id });
      return release === '1.33' ? nodeInfo : type('Node').deserialize(nodeBytes);
    },
    async podPrice(pod: object, period: object) {
      const input = release === '1.33' ? { pod } : { podBytes: type('Pod').serialize(pod) };
      return (await call('PricingPodPrice', { ...input, ...period })).price as number;
    },
    close: () => client.close(),
  };
}
