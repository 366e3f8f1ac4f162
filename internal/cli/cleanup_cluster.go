package cli

import (
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"fairlead.dev/fairlead/internal/controller"
	"fairlead.dev/fairlead/internal/kube"
)

func init() { register(newCleanupClusterCommand) }

func newCleanupClusterCommand(*app) *cobra.Command {
	var cluster clusterFlags
	var namespace string
	cmd := &cobra.Command{
		Use:   "cleanup-cluster",
		Short: "Release every Service from a Fairlead that has been uninstalled",
		Long: `Release every Service from a Fairlead that has been uninstalled.

Services lose Fairlead's conditions and finalizers. They keep their addresses from
pools, with ipMode VIP, for the next load balancer to adopt. The host-port
DaemonSets and the NodeReports are deleted. Load balancers in a cloud are not.`,
		Example: `  helm uninstall fairlead -n fairlead-system
  fairlead cleanup-cluster`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := cluster.config()
			if err != nil {
				return err
			}
			c, err := client.New(config, client.Options{Scheme: kube.NewScheme()})
			if err != nil {
				return err
			}
			return controller.Uninstall(cmd.Context(), c, namespace, cmd.OutOrStdout())
		},
	}
	cluster.addTo(cmd.Flags())
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "fairlead-system", "namespace that Fairlead was installed in")
	return cmd
}
