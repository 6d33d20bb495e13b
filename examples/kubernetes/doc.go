// Package kubernetes holds manifests that run a Drover worker and scale it with
// KEDA. See docs/tuning.md.
package kubernetes
