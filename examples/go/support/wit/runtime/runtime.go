// Package runtime gives the host memory to write a call's arguments to.
//
// The WASI adapter asks for memory before Go's own allocator has started, so it all comes from a fixed arena. Nothing
// is freed: an instance lives for one call.
package runtime

import (
	"runtime"
	"unsafe"
)

var (
	arena [1 << 20]byte
	used  uintptr
)

// Allocate returns memory that never moves, and so needs no pinning.
func Allocate(_ *runtime.Pinner, size, align uintptr) unsafe.Pointer {
	return reallocate(nil, 0, align, size)
}

// Unpin has nothing to release.
func Unpin() {}

//go:wasmexport cabi_realloc
//go:nosplit
func reallocate(old unsafe.Pointer, oldSize, align, size uintptr) unsafe.Pointer {
	start := used + -(uintptr(unsafe.Pointer(&arena))+used)&(align-1)
	used = start + size
	// Slicing traps if the arena is full, which fails the call.
	copy(arena[start:used], unsafe.Slice((*byte)(old), oldSize))
	return unsafe.Pointer(&arena[start])
}
