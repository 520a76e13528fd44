# A sandbox image that draws charts: Chart.js, a canvas for it, and fonts.
# BASE is Debian with Node 18 or later.
ARG BASE=node:lts-slim
FROM $BASE

RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-dejavu-core fonts-liberation \
    && rm -rf /var/lib/apt/lists/*

# /node_modules is left to a call's `dependencies`, so the packages are linked into the workspace.
# Its package.json keeps them through an `npm install` there, by whichever user the sandbox has.
RUN export npm_config_cache=/tmp/npm npm_config_ignore_scripts=true npm_config_audit=false \
    && npm install --prefix /opt/chart chart.js@4.6.5 @napi-rs/canvas@1.2.2 \
    && npm install --prefix /workspace --no-package-lock \
        /opt/chart/node_modules/chart.js /opt/chart/node_modules/@napi-rs/canvas \
    && chmod -R a+w /workspace/* \
    && rm -rf /tmp/npm
