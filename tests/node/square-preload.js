// Square's server has no setting for its address, so its HTTPS requests are turned to SQUARE_TEST_URL.
import http from "node:http";
import https from "node:https";

https.request = (url, options) => {
  const { pathname, search } = new URL(url);
  return http.request(process.env.SQUARE_TEST_URL + pathname + search, { method: options.method, headers: options.headers });
};
