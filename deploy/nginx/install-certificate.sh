#!/bin/sh
# For certbot's --deploy-hook: copies a new certificate to where nginx reads it, then runs its arguments,
# which reload nginx. A container could not follow links into /etc/letsencrypt.
set -eu
: "${RENEWED_LINEAGE:?must name the folder with fullchain.pem and privkey.pem, as certbot does}"
tls=$(dirname -- "$0")/tls

# Both are copied before either is replaced, so that a failure leaves a pair that matches.
install -m 600 -- "$RENEWED_LINEAGE/privkey.pem" "$tls/privkey.pem.new"
install -m 644 -- "$RENEWED_LINEAGE/fullchain.pem" "$tls/fullchain.pem.new"
mv -f -- "$tls/privkey.pem.new" "$tls/privkey.pem"
mv -f -- "$tls/fullchain.pem.new" "$tls/fullchain.pem"
exec "$@"
