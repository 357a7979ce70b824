// Command caddy is Caddy with its standard modules and caddy-robots.
package main

import (
	_ "time/tzdata" // as in Caddy's own builds: small images have no zone files

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyrobots/caddy-robots"
)

func main() {
	caddycmd.Main()
}
