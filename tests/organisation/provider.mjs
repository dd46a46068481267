// An OpenID provider on npm's oidc-provider. Its development login takes any name and password.
// Usage: provider.mjs PEERS PORT SETTINGS, where SETTINGS is a JSON file with `keys`, `console` and `groups`.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [peers, port, file] = process.argv.slice(2);
const load = (name) => import(createRequire(`${peers}/`).resolve(name));
const [{ Provider }, jose] = await Promise.all([load("oidc-provider"), load("jose")]);
const settings = JSON.parse(readFileSync(file, "utf8"));
const issuer = `http://127.0.0.1:${port}`;
const exchange = "urn:ietf:params:oauth:grant-type:token-exchange";
const machine = { client_secret: "synthetic-secret", redirect_uris: [], response_types: [] };

const provider = new Provider(issuer, {
  jwks: { keys: settings.keys },
  clients: [
    { ...machine, client_id: "support", grant_types: ["client_credentials"] },
    { ...machine, client_id: "gate", grant_types: [exchange] },
    { client_id: "console", client_secret: "synthetic-secret", redirect_uris: [`${settings.console}/signin/callback`] },
  ],
  claims: { openid: ["sub"], profile: ["groups"], email: ["email"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: settings.groups[sub] ?? [] }) }),
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "tools", audience, accessTokenFormat: "jwt" }),
    },
  },
});

provider.registerGrantType(
  exchange,
  async (context) => {
    const { subject_token, resource } = context.oidc.params;
    const { payload } = await jose.jwtVerify(subject_token, jose.createRemoteJWKSet(new URL(`${issuer}/jwks`)));
    const token = new jose.SignJWT({ sub: payload.sub, aud: resource, jti: crypto.randomUUID() });
    const key = await jose.importJWK(settings.keys[0], "RS256");
    const access_token = await token.setProtectedHeader({ alg: "RS256" }).sign(key);
    context.body = { access_token, token_type: "Bearer", expires_in: 3600 };
  },
  ["subject_token", "subject_token_type", "requested_token_type", "resource"],
);

provider.listen(port, "127.0.0.1", () => console.log(`listening on ${issuer} `));
