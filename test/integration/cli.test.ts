import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { createClient } from '../../src/client/index.js';
import { envOf, folderWith, muster } from '../support/cli.js';
import { type InProcessService, startInProcess } from '../support/service.js';

describe('against the real service', () => {
  const pools = { cpu: { maxNodes: 2, machines: [{ provisioner: 'local', type: 'process' }] } };
  let service: InProcessService;
  beforeAll(async () => {
    service = await startInProcess({ config: { pools, timing: { heartbeat: '500ms' } } });
  });
  afterAll(() => service?.dispose());

  const run = (line: string) => muster(line.split(' '), { env: envOf(service) });
  async function json(line: string) {
    const { code, stdout, stderr } = await run(`${line} -o json`);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  }

  it('takes a pool from nothing to its cap and back', async () => {
    expect(await json('scale cpu --add 3 --dry-run')).toMatchObject({ granted: 2, dryRun: true });
    expect(await run('scale cpu --add 3 --all-or-nothing')).toMatchObject({ code: 3, stdout: '' });

    const scaled = await run('scale cpu --add 3 --wait --annotation job=align');
    expect(scaled).toMatchObject({
      code: 0,
      stderr: expect.stringMatching(/limited by pools.cpu.maxNodes.*2 of 2 registered/s),
    });
    expect(await run('scale cpu --add 1')).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('pools.cpu.maxNodes'),
    });
    const { nodes } = await json('nodes list --pool cpu');
    expect(nodes).toMatchObject([{ state: 'registered' }, { state: 'registered' }]);
    expect((await run('pools')).stdout).toMatch(/\ncpu +2 +0 +2 /);

    const { name } = nodes[0];
    expect((await run(`nodes show ${name}`)).stdout).toMatch(/job: +align.*Timeline:.*node\.registered/s);
    expect(await json(`nodes drain ${name}`)).toMatchObject({ state: 'draining' });
    expect(await json(`nodes undrain ${name}`)).toMatchObject({ state: 'registered' });
    expect((await json(`nodes delete ${name} --force`)).state).toMatch(/^terminat/);

    expect(await json('scale cpu --to 0 --wait')).toMatchObject({
      desired: 0,
      counts: { registered: 0, terminating: 0 },
    });
    expect(await json('nodes list')).toEqual({ nodes: [] });
    expect((await json('audit list --filter type=scale.* --all')).events.length).toBeGreaterThan(0);
  });

  it('pauses and resumes, and a client that follows events sees both', async () => {
    const events = createClient(service).watchEvents({}, { onOpen: () => void run('pause --pool cpu') });
    expect((await events.next()).value?.type).toMatch(/pause/);
    expect((await run('pools cpu')).stdout).toMatch(/Note: +paused/);
    expect(await json('resume')).toEqual({ paused: [] });
    const { value: resumed } = await events.next();
    await events.return();
    expect((await json('events')).events.at(-1)).toEqual(resumed);
  });

  it('shows and reloads the configuration', async () => {
    expect((await run('config get')).stdout).toContain('maxNodes: 2');
    expect(await json('config reload')).toMatchObject({ changed: false });
  });

  it.each([
    ['scale gpu --add 1', 2, /gpu/],
    ['scale cpu --add 99999999', 2, /count/],
    ['nodes show nobody', 1, /nobody/],
  ])('fails `%s` with %i', async (line, code, cause) => {
    expect(await run(line)).toEqual({ code, stdout: '', stderr: expect.stringMatching(cause) });
  });
});

describe('without a service', () => {
  it('writes a starting file once, and then validates, checks and renders it', async () => {
    const cwd = folderWith();
    const run = (line: string) => muster(line.split(' '), { cwd });
    expect(await run('init --cloud local')).toMatchObject({ code: 0 });
    const written = readFileSync(join(cwd, 'muster.yaml'), 'utf8');
    expect(await run('init --cloud aws')).toMatchObject({ code: 2, stderr: expect.stringContaining('exists') });
    expect(readFileSync(join(cwd, 'muster.yaml'), 'utf8')).toBe(written);

    expect(JSON.parse((await run('config validate -o json')).stdout)).toMatchObject({
      valid: true,
      file: join(cwd, 'muster.yaml'),
    });
    expect(await run('doctor')).toMatchObject({ code: 0, stdout: expect.stringMatching(/^ok +database: /m) });
    const { stdout } = await run('render default');
    expect(stdout).toMatch(/^#!/);
    expect(JSON.parse((await run('render default -o json')).stdout).userData).toBe(stdout);
  });

  it("lists a file's faults with 2, and a failed check's remedy with 1", async () => {
    const cwd = folderWith({
      'bad.yaml': 'pols: {}',
      'unset.yaml':
        'secretKey: { env: UNSET }\nprovisioners: { p: { cloud: local } }\npools: { a: { maxNodes: 1, machines: [{ provisioner: p, type: process }] } }',
    });
    const bad = await muster(['config', 'validate', 'bad.yaml', '-o', 'json'], { cwd });
    expect(bad).toMatchObject({ code: 2, stderr: expect.stringContaining('pols (line 1)') });
    expect(JSON.parse(bad.stdout)).toMatchObject({
      valid: false,
      faults: expect.arrayContaining([expect.objectContaining({ path: ['pols'] })]),
    });
    const stdout = expect.stringMatching(/FAIL +secretKey.*UNSET.*\n +Set it/);
    expect(await muster(['doctor', '-c', 'unset.yaml'], { cwd })).toMatchObject({ code: 1, stdout });
  });
});
