package model

// ReasonNamespaceNotPrivileged refuses what reaches past the pools.
const ReasonNamespaceNotPrivileged Reason = "NamespaceNotPrivileged"

// Privileged reports whether a Service may reach past the pools.
func (c *Cluster) Privileged(service Key) bool {
	namespace := c.Namespaces[service.Namespace]
	return namespace != nil && namespace.Privileged
}

// NotPrivileged refuses a feature to a Service that is not [Cluster.Privileged].
func NotPrivileged(feature string, service Key) Problem {
	return Problemf(ReasonNamespaceNotPrivileged, "%s is only for privileged namespaces; have an operator label namespace %s with fairlead.dev/privileged=true", feature, service.Namespace)
}
