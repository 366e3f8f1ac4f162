package cli

import (
	"github.com/spf13/cobra"

	"fairlead.dev/fairlead/internal/dataplane/hns"
)

func init() { register(cleanupHNSCommand) }

func cleanupHNSCommand(a *app) *cobra.Command {
	var options hns.Options
	var stateDir string
	cmd := &cobra.Command{
		Use:     "cleanup",
		Short:   "Delete the load balancers and endpoints that the agent made; stop the agent first",
		Example: "  fairlead cleanup --network-name cbr0",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			plane, err := newHNSPlane(options, stateDir, a.log, nil)
			if err != nil {
				return err
			}
			return plane.Remove()
		},
	}
	addNetworkFlag(cmd.Flags(), &options)
	cmd.Flags().StringVar(&stateDir, "state-dir", defaultStateDir, "the agent's --state-dir")
	return cmd
}
