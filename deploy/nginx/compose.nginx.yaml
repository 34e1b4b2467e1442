# On top of compose.yaml: docker compose -f compose.yaml -f compose.nginx.yaml up -d
services:
  grafana:
    environment:
      GF_SERVER_ROOT_URL: "https://rackproof.example/"
      GF_SECURITY_COOKIE_SECURE: "true"
      # Whatever compose.yaml says: behind nginx, these would admit anyone who reaches port 443.
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_USERS_ALLOW_SIGN_UP: "false"

  nginx:
    image: docker.io/library/nginx:1.28.0-alpine
    network_mode: host
    restart: unless-stopped
    volumes:
      - ./nginx:/etc/nginx/conf.d:ro,z
    # Open pages refresh themselves all day, and each request is a line.
    logging:
      driver: json-file
      options: {max-size: 10m, max-file: "3"}
