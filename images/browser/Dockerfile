# A sandbox image with a browser: Debian's headless Chromium, Playwright, and fonts.
# BASE is Debian with Node 18 or later.
ARG BASE=node:lts-slim
FROM $BASE

RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium-headless-shell \
        fonts-dejavu-core fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei \
    && rm -rf /var/lib/apt/lists/*

COPY chromium /usr/local/bin/chromium
ENV PLAYWRIGHT_BROWSERS_PATH=/opt/browser/playwright \
    PUPPETEER_EXECUTABLE_PATH=/usr/local/bin/chromium

# Playwright is linked into the workspace as in images/chart, and Chromium to where Playwright would
# have downloaded its own.
RUN export npm_config_cache=/tmp/npm npm_config_ignore_scripts=true npm_config_audit=false \
    && npm install --prefix /opt/browser playwright@1.66.1 \
    && npm install --prefix /workspace --no-package-lock /opt/browser/node_modules/playwright \
    && chmod -R a+w /workspace/* \
    && rm -rf /tmp/npm \
    && revision=$(node -p "require('/opt/browser/node_modules/playwright-core/browsers.json') \
        .browsers.find(({ name }) => name === 'chromium-headless-shell').revision") \
    && for cpu in linux64 linux-arm64; do \
        directory=$PLAYWRIGHT_BROWSERS_PATH/chromium_headless_shell-$revision/chrome-headless-shell-$cpu \
        && mkdir -p "$directory" && ln -s /usr/local/bin/chromium "$directory/chrome-headless-shell"; \
    done
