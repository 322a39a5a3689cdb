// The rules for the viewer's page. .ci/run finds these packages through NODE_PATH.
const { configs } = require("@eslint/js");
const { browser } = require("globals");

module.exports = [{
  languageOptions: { globals: browser },
  rules: {
    ...configs.recommended.rules,
    eqeqeq: "error",
    "max-len": ["error", 130],
    "no-control-regex": "off", // The page escapes such characters.
    "no-var": "error",
    "prefer-const": ["error", { destructuring: "all" }],
  },
}];
