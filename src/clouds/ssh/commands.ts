import { shellQuote } from '../../bootstrap/shell.js';
import { template } from '../../bootstrap/templates.js';
import type { Command } from './connection.js';
import type { HostSettings } from './definition.js';

/** What a host can be asked. All but `status` concern one instance, and leave a host that another holds alone. */
export type HostRequest =
  | { name: 'status' }
  | { name: 'reserve' | 'configure'; id: string; value: string }
  | { name: 'release' | 'console'; id: string };

function joined(...paths: string[]): string {
  return paths.map(template).join('\n');
}

function hostScripts(os: HostSettings['os']): { host: string; release: string } {
  if (os === 'windows') {
    const shared = joined('windows/common.ps1', 'windows/stop.ps1', 'ssh/claim.ps1');
    return {
      host: `${shared}\n${template('ssh/host.ps1')}`,
      release: `${shared}\n${joined('windows/scripts.ps1', 'ssh/release.ps1')}`,
    };
  }
  const shared = joined('linux/paths.sh', 'ssh/claim.sh');
  const proxy = `if has no-proxy; then\n${template('linux/proxy.sh')}\nfi`;
  return {
    host: `${shared}\n${template('ssh/host.sh')}`,
    release: [shared, template('linux/common.sh'), proxy, template('ssh/release.sh')].join('\n'),
  };
}

/** The command line is the same for every request: scripts and values travel on standard input. */
export function commandFor(os: HostSettings['os'], user: string, request: HostRequest): Command {
  const { host, release } = hostScripts(os);
  const values = [
    'id' in request ? request.id : '-',
    'value' in request ? request.value : request.name === 'release' ? release : '-',
  ];
  if (os === 'linux') {
    // A shell reads all of a group before it runs any, so a request that was cut short does nothing.
    const input = `{\n${host}\nrequest_${request.name} ${values.map(shellQuote).join(' ')}\nreport\n} </dev/null\n`;
    return { line: user === 'root' ? 'sh -s' : 'sudo -n sh -s', input };
  }
  // Encoded, it means the same to cmd and to PowerShell, either of which may be the host's shell.
  const receiver = Buffer.from(template('ssh/receive.ps1'), 'utf16le').toString('base64');
  const lines = [host, request.name, ...values].map((value) => Buffer.from(value).toString('base64'));
  return {
    line: `powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -EncodedCommand ${receiver}`,
    input: `${lines.join('\n')}\n.\n`,
  };
}
