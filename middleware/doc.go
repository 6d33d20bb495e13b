// Package middleware is Drover's policy: what happens to one delivery between
// its receipt and its settlement, written once for every broker.
//
// A delivery becomes a [Job] and passes down a chain of [Step] funcs, one to a
// file, to its [Handler]. An [Outcome] comes back up, and [Settler] acts on it.
//
// Package worker assembles the chain in the one safe order and aliases what a
// handler needs. Programs import worker; the other names here serve worker
// alone, and may change.
package middleware
