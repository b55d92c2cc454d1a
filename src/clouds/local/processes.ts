import { execFile } from 'node:child_process';
import { readdir, readFile } from 'node:fs/promises';
import { promisify } from 'node:util';

/** A node's process group. Its id alone proves nothing, since ids are reused: its processes also name the folder. */
export interface Group {
  id: number;
  folder: string;
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code));
}

/** Empty for a process that has ended or is another user's. */
async function readProc(pid: number | string, name: string): Promise<string> {
  try {
    return await readFile(`/proc/${pid}/${name}`, 'utf8');
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESRCH', 'EACCES', 'EPERM')) return '';
    throw error;
  }
}

/** For systems without /proc. */
async function ps(...selection: string[]): Promise<{ group: number; command: string }[]> {
  const { stdout } = await promisify(execFile)('ps', ['-ww', ...selection, '-o', 'pgid=,stat=,command='], {
    maxBuffer: 256 * 1024 * 1024,
  }).catch((error: unknown) => {
    // It exits with 1 when nothing matches.
    if (hasCode(error, '1')) return { stdout: '' };
    throw error;
  });
  return stdout.split('\n').flatMap((line) => {
    const [, group, state, command] = /^\s*(\d+)\s+(\S+)\s+(.*)$/.exec(line) ?? [];
    return command && !state?.startsWith('Z') ? [{ group: Number(group), command }] : [];
  });
}

/** A zombie has no command line, and so doesn't count. */
export async function leaderRuns({ id, folder }: Group): Promise<boolean> {
  if (process.platform === 'linux') return (await readProc(id, 'cmdline')).split('\0').includes(folder);
  return (await ps('-p', String(id))).some(({ command }) => command.endsWith(` ${folder}`));
}

/** Whether any of the node's processes is left, even with the leader gone. */
export async function groupRuns(group: Group): Promise<boolean> {
  if (!signal(group, 0)) return false;
  if (await leaderRuns(group)) return true;
  const mark = `MUSTER_ROOT=${group.folder}`;
  if (process.platform !== 'linux') {
    return (await ps('-axE')).some((row) => row.group === group.id && `${row.command} `.includes(` ${mark} `));
  }
  for (const pid of (await readdir('/proc')).filter((name) => /^\d+$/.test(name))) {
    const stat = await readProc(pid, 'stat');
    const [, , groupId] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    if (Number(groupId) === group.id && (await readProc(pid, 'environ')).split('\0').includes(mark)) return true;
  }
  return false;
}

/** False if there is no such group that this user may signal. */
export function signal({ id }: Group, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-id, name);
  } catch (error) {
    if (hasCode(error, 'ESRCH', 'EPERM')) return false;
    throw error;
  }
}
