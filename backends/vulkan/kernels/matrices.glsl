// The cooperative matrices of the device's shape. For KHR's the scope says what a type is used for: see
// `make_matrices_khr` in spirv.hpp.
#define Left fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 1 : gl_ScopeSubgroup), UNIT_M, UNIT_K>
#define Right fcoopmatNV<16, (COOPERATIVE_KHR != 0 ? 2 : gl_ScopeSubgroup), UNIT_K, UNIT_N>
#define Sum fcoopmatNV<32, gl_ScopeSubgroup, UNIT_M, UNIT_N>
