import { execFile, execFileSync } from 'node:child_process';
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { findProgram } from './programs.js';
import { waitFor } from './wait.js';

/** PowerShell neither calls home nor needs a locale. */
export const QUIET_POWERSHELL = {
  POWERSHELL_TELEMETRY_OPTOUT: '1',
  POWERSHELL_UPDATECHECK: 'Off',
  POWERSHELL_DIAGNOSTICS_OPTOUT: '1',
  DOTNET_SYSTEM_GLOBALIZATION_INVARIANT: '1',
  DOTNET_EnableDiagnostics: '0',
};

/** conda-forge's launcher finds the rest by its own path, so it can't be run through a link. */
export const realPowerShell = () => realpathSync(findProgram('pwsh') as string);

/** Stand-ins for the programs that only Windows has. Every call is also logged. */
const PROGRAMS = {
  'icacls.exe': 'test -e "$1"',
  'wevtutil.exe': '',
  'shutdown.exe': ': >"$WINDOWS_STATE/shutdown"',
  'taskkill.exe': 'kill -9 "-$4" 2>/dev/null || kill -9 "$4"',
  'cmd.exe': `[ "$3 $4" = 'mklink /d' ] && ln -s "$WINDOWS_STATE/shares/$(printf %s "$6" | tr '\\\\' _)" "$5"`,
  'certutil.exe': `case $1 in
    -store) test -f "$SSL_CERT_DIR/$3.pem" ;;
    -delstore) rm "$SSL_CERT_DIR/$3.pem" ;;
    *) { echo -----BEGIN CERTIFICATE-----; base64 "$4"; echo -----END CERTIFICATE-----; } >"$SSL_CERT_DIR/\${4##*/}.pem" ;;
  esac`,
  // As the task scheduler does, it gives a task nothing of its caller's.
  'launch-task.sh': `cd "$WINDOWS_STATE/.."
    setsid flock -no "$WINDOWS_STATE/$1.lock" setsid -w sh "$WINDOWS_STATE/commands/$1" >>"$WINDOWS_STATE/console" 2>&1 </dev/null &`,
};

/** A folder in which real PowerShell runs as a Windows machine. */
export class WindowsBox {
  readonly env: Record<string, string>;

  constructor(readonly root = mkdtempSync(join(tmpdir(), 'muster-windows-'))) {
    this.env = {
      ...QUIET_POWERSHELL,
      PATH: `${this.path('bin')}:/usr/bin:/bin`,
      HOME: this.path('home'),
      PSModulePath: this.path('modules'),
      SystemDrive: this.path('C:'),
      ProgramFiles: this.path('C:/Program Files'),
      COMPUTERNAME: 'WIN-IMAGE',
      SSL_CERT_DIR: this.path('windows/roots'),
      WINDOWS_STATE: this.path('windows'),
      MUSTER_RETRY_SECONDS: '0',
    };
    for (const name of ['C:/Program Files', 'home', 'windows/roots', 'windows/tasks', 'modules/WindowsOnly']) {
      mkdirSync(this.path(name), { recursive: true });
    }
    copyFileSync(join(import.meta.dirname, 'powershell.psm1'), this.path('modules/WindowsOnly/WindowsOnly.psm1'));
    for (const [name, body] of Object.entries({ ...PROGRAMS, 'powershell.exe': `exec '${realPowerShell()}' "$@"` })) {
      this.write(`bin/${name}`, `#!/bin/sh\nprintf '%s\\n' "${name} $*" >>"$WINDOWS_STATE/calls"\n${body}\n`, 0o755);
    }
    this.setFact('boots', 1);
    this.setFact('routes/ActiveStore-0.0.0.0_0', { InterfaceIndex: 4, NextHop: '10.0.0.1' });
  }

  path(name: string) {
    return join(this.root, name);
  }

  has(name: string) {
    return existsSync(this.path(name));
  }

  read(name: string) {
    return readFileSync(this.path(name), 'utf8');
  }

  write(name: string, content: string, mode = 0o644) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content, { mode });
  }

  /** What a stand-in was told. */
  fact(name: string) {
    return this.has(`windows/${name}`) ? JSON.parse(this.read(`windows/${name}`)) : undefined;
  }

  setFact(name: string, value: unknown) {
    this.write(`windows/${name}`, JSON.stringify(value));
  }

  /** Runs user data from a file, as a cloud's agent does. Only EC2Launch leaves that file behind. */
  async runUserData(userData: string) {
    const inner = /^<powershell>(.*?)<\/powershell>/s.exec(userData)?.[1];
    this.write('C:/UserScript.ps1', inner ?? userData);
    const args = ['-NoProfile', '-NonInteractive', '-File', this.path('C:/UserScript.ps1')];
    await promisify(execFile)(this.path('bin/powershell.exe'), args, { env: this.env });
    if (inner === undefined) rmSync(this.path('C:/UserScript.ps1'));
  }

  /** As their triggers do. */
  startTasks() {
    for (const name of readdirSync(this.path('windows/tasks'))) {
      execFileSync(this.path('bin/launch-task.sh'), [name], { env: this.env });
    }
  }

  /** The ids of the processes that run on this box, which alone have its folder in their environment. */
  processes() {
    return readdirSync('/proc').filter((pid) => {
      try {
        return /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/environ`).includes(`=${this.path('windows')}\0`);
      } catch {
        return false;
      }
    });
  }

  powerOff() {
    return waitFor('its processes to end', () => !this.processes().filter((pid) => process.kill(+pid, 9)).length);
  }

  async reboot() {
    await this.powerOff();
    rmSync(this.path('windows/shutdown'), { force: true });
    this.setFact('boots', this.fact('boots') + 1);
    this.env.COMPUTERNAME = this.fact('name') ?? this.env.COMPUTERNAME;
    this.startTasks();
  }

  /** Every file, which includes the console and every command line. */
  everything() {
    const files = readdirSync(this.root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
    return files.map((entry) => readFileSync(join(entry.parentPath, entry.name), 'latin1')).join('\n');
  }

  /** What to show when a test fails. */
  logs() {
    const names = ['windows/console', 'C:/Program Files/Muster/bootstrap.log'];
    return names.map((name) => (this.has(name) ? this.read(name) : '')).join('\n');
  }

  async dispose() {
    await this.powerOff();
    rmSync(this.root, { recursive: true, force: true });
  }
}
