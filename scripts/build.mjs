// Builds the service, the client and the dashboard into an empty dist/.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));
const { npm_command: command, npm_lifecycle_event: event } = process.env;

// In a checkout, `npx muster` runs `prepare`. That must not take dist/ away from a running service.
if (command === 'exec' && event === 'prepare' && existsSync(`${root}dist/cli/main.js`)) process.exit(0);

if (!existsSync(`${root}node_modules/typescript`)) {
  console.error('Building Muster takes its development dependencies. Run `npm ci --include=dev` in its folder.');
  process.exit(1);
}

rmSync(`${root}dist`, { recursive: true, force: true });
// Checking types is the job of `npm run typecheck`, and would slow every install.
for (const step of ['tsc -p tsconfig.json --noCheck', 'vite build src/ui --logLevel warn']) {
  const { status } = spawnSync(step, { cwd: root, shell: true, stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}

// The client's types name Node's, which a user's compiler does not load unless it is told to.
const types = `${root}dist/client/index.d.ts`;
writeFileSync(types, `/// <reference types="node" />\n${readFileSync(types, 'utf8')}`);
