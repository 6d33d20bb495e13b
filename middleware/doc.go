// Package middleware is Drover's policy: what happens to one delivery between
// its receipt and its settlement, written once for every broker.
//
// A delivery becomes a [Job] and passes down a [Chain] of steps to its
// [Handler]. An outcome comes back up, and [Chain.Run] tells the broker.
//
// Programs import package worker, which aliases what a handler needs. The other
// names here serve worker alone, and may change.
package middleware
