// Package model holds the plain values that every other part of Fairlead
// decides on. It has no Kubernetes types and does no I/O.
//
// A value is never changed once it is in a [Cluster]: an update replaces it.
// Pointers to such values may therefore be kept, and shared between goroutines.
package model
