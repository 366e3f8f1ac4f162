// Command fairlead is a Kubernetes load balancer: its daemons, and the
// commands for its operators.
package main

import (
	"os"

	"fairlead.dev/fairlead/internal/cli"
)

func main() {
	os.Exit(cli.Main())
}
