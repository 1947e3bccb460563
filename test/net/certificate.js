const { execFileSync } = require('node:child_process');

/** A key and a certificate that signs itself, for `localhost`. */
function makeCertificate() {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', '-'];
  const name = ['-subj', '/CN=localhost', '-addext', 'subjectAltName=DNS:localhost'];
  const both = execFileSync('openssl', ['req', '-x509', ...key, ...name], { encoding: 'utf8', stdio: 'pipe' });
  const start = both.indexOf('-----BEGIN CERTIFICATE');
  return { key: both.slice(0, start), cert: both.slice(start) };
}

module.exports = { makeCertificate };
