// The folders of src/, from the bottom up. Each may import those before it, so there is no cycle between them.
const LAYERS = [
  'model',
  'runtime',
  'config',
  'bootstrap',
  'clouds',
  'access',
  'ledger',
  'fleet',
  'nodes',
  'orders',
  'instances',
  'service',
  'client',
  'api',
  'integrations',
  'app.ts',
  'setup',
  'debug',
  'server',
  'cli',
  'ui',
];

const inside = (...folders) => `^src/(${folders.join('|')})(/|$)`;
const CORE = ['ledger', 'fleet', 'nodes', 'orders', 'instances'];

module.exports = {
  forbidden: [
    ...LAYERS.slice(0, -1).map((layer, at) => ({
      name: `${layer.replace('.ts', '')}-imports-upward`,
      from: { path: inside(layer) },
      to: { path: inside(...LAYERS.slice(at + 1)) },
    })),
    { name: 'folder-without-a-layer', from: { path: '^src/', pathNot: inside(...LAYERS) }, to: {} },
    { name: 'integration-bypasses-its-host', from: { path: inside('integrations') }, to: { path: inside(...CORE) } },
    {
      name: 'core-names-a-cloud',
      from: { path: inside(...CORE, 'service') },
      to: { path: '^src/clouds/([^/]+/|registry)' },
    },
    { name: 'unresolved-import', from: {}, to: { couldNotResolve: true, path: '^\\.' } },
  ].map((rule) => ({ severity: 'error', ...rule })),
  options: { parser: 'swc', tsPreCompilationDeps: true, doNotFollow: 'node_modules', exclude: '^src/ui/' },
};
