// The stb headers hold their own code, which one file must ask for.
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>
